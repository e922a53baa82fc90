# A regular package, so that the stray `tests` package that dcase_util installs cannot shadow this folder.
