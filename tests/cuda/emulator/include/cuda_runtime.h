#pragma once

// Takes the place of the toolkit's header, so that the CUDA back end compiles as plain C++. It
// declares only what the back end uses, under NVIDIA's names.

#include "cuda/emulator/intrinsics.h"
#include "cuda/emulator/runtime.h"
