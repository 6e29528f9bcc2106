target_sources(tacit_server PRIVATE format.cpp input.cpp toolbox.cpp)
