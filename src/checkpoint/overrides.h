#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "checkpoint/json_file.h"

// The settings that a user states in place of the files'. `overrides` is the text of a JSON object
// with the keys of config.json, or is empty.
namespace tacit {

// The config.json at `path`, in which each of `overrides` replaces the language model's value. Rope
// settings that name no type are added to the file's.
JsonObject read_overridden_config(const std::filesystem::path& path, std::string_view overrides);

// `overrides` under GGUF's keys, less the architecture. Keys that GGUF has no plain equal of stay.
JsonObject gguf_overrides(std::string_view overrides, std::string_view architecture);

// The part of `overrides` that would supply a GGUF's `key`, for error messages.
std::string override_example(std::string_view key);

}  // namespace tacit
