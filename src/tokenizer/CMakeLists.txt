tacit_library(tokenizer
  SOURCES merge_table.cpp oniguruma.cpp piece_encoder.cpp presets.cpp special_matcher.cpp
          spelling.cpp splitter.cpp tokenizer.cpp unicode.cpp vocabulary.cpp
  PUBLIC tacit_base
  PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
target_compile_definitions(tacit_tokenizer PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
