lapidary_library(evals FOLDERS generation tasks PUBLIC lapidary_backprop)
