"""Hiding the classes that a training fold lacks, so that no model has to deal with them."""

from dataclasses import replace

import numpy as np

from tab_models.data.data import DictDataset, TensorInfo


class PresentClasses:
    """Renumbers the classes that occur in `train_rows` from 0, and maps predictions back. Regression passes through."""

    def __init__(self, ds: DictDataset, train_rows: np.ndarray) -> None:
        self._n_train = len(train_rows)
        self._seen = np.ones(1, dtype=bool)
        if ds.get_n_classes():
            self._seen = np.bincount(ds.y[train_rows, 0], minlength=ds.get_n_classes()) > 0
        self.n_outputs = int(self._seen.sum())

    def narrow(self, ds: DictDataset) -> DictDataset:
        """Return `ds` with the new class numbers, and without the labelled rows of absent classes."""
        if self._seen.all():
            return ds
        if "y" in ds.tensors:
            ds = ds.take(np.flatnonzero(self._seen[ds.y[:, 0]]))
            ds.tensors["y"] = (np.cumsum(self._seen) - 1).astype(np.int32)[ds.y]
        names = ds.names and replace(ds.names, labels=[ds.names.labels[c] for c in np.flatnonzero(self._seen)])
        return ds.changed(tensor_infos={**ds.tensor_infos, "y": TensorInfo(cat_sizes=[self.n_outputs])}, names=names)

    def widen(self, logits: np.ndarray) -> np.ndarray:
        """Add a column for each absent class, with the probability 1 / (training rows + classes)."""
        if self._seen.all():
            return logits
        share = 1 / (self._n_train + len(self._seen))
        n_absent = len(self._seen) - self.n_outputs
        absent = np.logaddexp.reduce(logits, axis=1, keepdims=True) + np.log(share / (1 - n_absent * share))
        widened = np.repeat(absent, len(self._seen), axis=1)
        widened[:, self._seen] = logits
        return widened
