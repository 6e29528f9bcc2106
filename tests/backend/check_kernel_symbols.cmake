# The linker keeps one copy of an inline function. If an object compiled for AVX-512 offered one
# that other objects share, the program could crash on processors without it.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${listing}")
if(NOT functions)
  message(FATAL_ERROR "no function found in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "5tacit3cpu[0-9]+(avx|neon|portable)")
if(functions)
  message(FATAL_ERROR "kernels define functions outside their namespace: ${functions}")
endif()
