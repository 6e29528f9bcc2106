#pragma once

#include <optional>
#include <string_view>

#include "server/http.h"

namespace tacit::web {

// The page is at "/", and what it loads is under "/web/". Nothing if `path` is neither. The files
// are the same for every server and hold no secret.
std::optional<HttpResponse> page_file(std::string_view path);

}  // namespace tacit::web
