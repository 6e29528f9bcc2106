tacit_library(jinja
  SOURCES
    access.cpp arguments.cpp budget.cpp containers.cpp evaluator.cpp expression_parser.cpp
    format.cpp globals.cpp interpreter.cpp json.cpp lexer.cpp loop.cpp methods.cpp numbers.cpp
    operators.cpp parser.cpp predicates.cpp print.cpp scalar_filters.cpp sequence_filters.cpp
    strings.cpp template.cpp text.cpp unicode.cpp value.cpp
  PUBLIC tacit_base tacit_json
  PRIVATE PkgConfig::UTF8PROC)
