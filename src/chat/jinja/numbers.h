#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// Python's int() and float().
namespace tacit::jinja {

// Base 0 takes the base from a prefix such as 0x. An integer past 64 bits is an Error.
std::optional<int64_t> parse_integer(std::string_view text, int64_t base);
std::optional<double> parse_float(std::string_view text);

int64_t truncate_to_integer(double number);

}  // namespace tacit::jinja
