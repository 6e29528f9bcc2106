tacit_test(cli
  SOURCES divergence_test.cpp doctor_test.cpp inventory_test.cpp throughput_test.cpp
  LIBRARIES tacit_cli)
