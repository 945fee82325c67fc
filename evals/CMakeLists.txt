lapidary_library(evals FOLDERS constraints generation tasks PUBLIC lapidary_backprop)
