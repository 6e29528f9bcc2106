#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace tacit {

// The JSON object in a file, which may start with a byte-order mark. Throws an Error that names the
// file if it holds anything else.
nlohmann::json read_json_file(const std::filesystem::path& path);

// The same for `text`, a part of the file at `path`.
nlohmann::json parse_json_object(std::string_view text, const std::filesystem::path& path);

}  // namespace tacit
