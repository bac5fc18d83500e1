"""What lies under `state/`: failures, runners, leases and reruns."""
