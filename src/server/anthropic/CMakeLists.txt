target_sources(tacit_server PRIVATE format.cpp history.cpp messages.cpp tools.cpp)
