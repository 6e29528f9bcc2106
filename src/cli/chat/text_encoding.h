#pragma once

#include <string>
#include <string_view>

namespace tacit::terminal {

// Text as any editor saves it, in UTF-8 or with UTF-16's byte-order mark, as UTF-8 with "\n" for
// line breaks. Throws an Error that names the line if it is in another encoding.
std::string decode_text(std::string_view bytes);

}  // namespace tacit::terminal
