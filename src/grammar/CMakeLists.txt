tacit_library(grammar
  SOURCES char_set.cpp compiler.cpp dfa.cpp distinct_items.cpp ebnf.cpp expression.cpp
          grammar.cpp lark.cpp minimise.cpp network.cpp regex.cpp
          scanner.cpp spec.cpp speller.cpp state_table.cpp token_index.cpp
          schema/document.cpp schema/formats.cpp schema/keywords.cpp schema/numerals.cpp
          schema/place.cpp schema/shape.cpp schema/writer.cpp
  PUBLIC tacit_base tacit_tokenizer nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::UTF8PROC)
