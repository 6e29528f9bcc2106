tacit_test(engine
  SOURCES cache_test.cpp capacity_test.cpp disk_test.cpp engine_test.cpp fake_executor.cpp
          sampler_test.cpp scheduler_test.cpp simulation.cpp traffic_test.cpp
  LIBRARIES tacit_engine)

tacit_test(determinism
  SOURCES determinism_test.cpp drawing_backend.cpp drawing_test.cpp
  LIBRARIES tacit_checkpoint tacit_engine)
tacit_test(constraint SOURCES constraint_test.cpp LIBRARIES tacit_engine tacit_grammar_test_support)
