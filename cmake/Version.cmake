# Run with cmake -P at every build. Writes the definitions for cli/version.h to OUTPUT, and leaves
# that file alone if they are the same. Takes SOURCE_DIR, VERSION and CUDA_TARGETS.

set(commit "")
if(EXISTS ${SOURCE_DIR}/.git)
  execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=*
                  WORKING_DIRECTORY ${SOURCE_DIR}
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(commit STREQUAL "")
  set(commit unknown)
endif()

file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
#include "cli/version.h"

const char* const tacit::kVersion = "@VERSION@";
const char* const tacit::kCommit = "@commit@";
const char* const tacit::kCudaTargets = "@CUDA_TARGETS@";
]])
