#pragma once

#include <string>
#include <string_view>

namespace tacit {

// `prefix` and 24 hexadecimal digits. Unique in practice, but not a secret.
std::string random_id(std::string_view prefix);

}  // namespace tacit
