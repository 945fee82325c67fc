lapidary_library(backprop FOLDERS weights batch cache layers formats PUBLIC lapidary_ops)
