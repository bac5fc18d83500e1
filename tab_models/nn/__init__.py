"""The neural networks. Only this package needs torch."""
