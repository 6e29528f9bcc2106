#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/create.h"

namespace tacit::cuda {

// Why there is no GPU to run on, or nothing if there is one.
std::optional<std::string> why_unavailable();

// The visible GPUs, which are numbered from 0.
int device_count();

// As in "0000:1b:00.0". Throws an Error if there is no such GPU.
std::string pci_address(int device);

// Makes all threads use this GPU in place of the first. It comes before the calls below.
void use_device(int device);

// Uses that GPU. `threads` and `isa` apply to experts that run on the CPU. Throws an
// Error if there is no GPU.
std::unique_ptr<Backend> create_backend(const BackendOptions& options);

// Of that GPU, as in sm_90.
int architecture();

}  // namespace tacit::cuda
