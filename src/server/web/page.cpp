#include "server/web/page.h"

#include <algorithm>
#include <string>

namespace tacit::web {
namespace {

struct File {
  std::string_view name;
  std::string_view bytes;
};

// The files of assets/.
constexpr File kFiles[] = {
#include "web_assets.inc"
};

// The page runs its own scripts only, talks to this server only, and cannot be framed. Trusted
// Types with no policy make the browser refuse every way of turning a string into HTML.
constexpr const char* kSecurityPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

const char* content_type(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "text/html; charset=utf-8";
}

std::string path_of(const File& file) {
  return file.name == "index.html" ? "/" : "/web/" + std::string(file.name);
}

}  // namespace

std::optional<HttpResponse> page_file(std::string_view path) {
  if (path != "/" && !path.starts_with("/web/")) return std::nullopt;
  const File* file = std::ranges::find(kFiles, path, path_of);
  if (file == std::end(kFiles)) return std::nullopt;
  return HttpResponse{.body = std::string(file->bytes),
                      .headers = {{"Content-Type", content_type(file->name)},
                                  {"Content-Security-Policy", kSecurityPolicy},
                                  {"X-Content-Type-Options", "nosniff"},
                                  {"Referrer-Policy", "no-referrer"},
                                  {"Cache-Control", "no-cache"}}};
}

}  // namespace tacit::web
