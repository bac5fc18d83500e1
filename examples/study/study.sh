#!/bin/sh
# From tables to a PDF of two pages: study.sh INDEX.csv [--tasks NAME...] [--splits N]
# Run it in a copy of this folder. Kill it whenever you like: the same command goes on.
set -e
tab-bench import index "$1"
shift

# A first answer, from a part of the jobs. After an edit of my_model.py, add --rerun here and below.
tab-bench race mine --spec bench.yaml --against lgbm realmlp "$@"

tab-bench run bench.yaml "$@"
tab-bench report --out plots --without 'search_step-*' --baseline lgbm --pair mine lgbm "$@"
pdflatex -interaction=batchmode -halt-on-error paper.tex
