lapidary_library(backprop FOLDERS weights batch cache layers formats objectives PUBLIC lapidary_ops)
