"""An estimator for scikit-learn 1.5 and pandas 2.2, which also declares its tags for later ones, as libraries do."""

import pandas as pd
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin

assert (sklearn.__version__, pd.__version__) == ("1.5.2", "2.2.3")


class Shows(ClassifierMixin, BaseEstimator):
    def __sklearn_tags__(self):
        return super().__sklearn_tags__()

    def _more_tags(self):
        return {"allow_nan": True}

    def fit(self, X, y):
        self._check_n_features(X, reset=True)  # later versions have no such method
        self.classes_ = sorted(set(y))
        if isinstance(X, pd.DataFrame):
            print({name: (column.dtype.kind, bool(column.isna().any())) for name, column in X.items()}, self.classes_)
        else:
            print("gaps:", pd.isna(X).any())
        return self

    def predict_proba(self, X):
        return [[0.5, 0.5]] * len(X)
