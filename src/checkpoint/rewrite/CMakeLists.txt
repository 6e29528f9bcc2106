tacit_library(rewrite SOURCES gguf_output.cpp pending_file.cpp rewrite.cpp PUBLIC tacit_checkpoint)
