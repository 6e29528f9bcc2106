tacit_test(jinja
  SOURCES chat_template_test.cpp language_test.cpp limits_test.cpp
  LIBRARIES tacit_chat tacit_jinja)
tacit_test(jinja_conformance SOURCES conformance_test.cpp LIBRARIES tacit_chat LABEL conformance)
