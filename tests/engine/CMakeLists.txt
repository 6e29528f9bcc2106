tacit_test(engine
  SOURCES capacity_test.cpp engine_test.cpp fake_executor.cpp sampler_test.cpp scheduler_test.cpp
  LIBRARIES tacit_engine)
