protocol: {n_tt_splits: 4}
algs:
  mine: "my_model:RandomFeatures"
  lgbm: lgbm
  xgb: xgb
  catboost: catboost
  realmlp: realmlp
  search: {model: lgbm, search: {n: 5}}
  lgbm-tuned: {select: search}
  lgbm-ensemble: {ensemble: [search]}
