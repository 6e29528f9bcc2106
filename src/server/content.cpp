#include "server/content.h"

#include <nlohmann/json.hpp>

#include <optional>

#include "base/base64.h"
#include "chat/utf8_decoder.h"

namespace tacit {
namespace {

// A model without a template is refused once its request has been read.
std::string note_for(Media media, const ServedModel& model) {
  return model.chat != nullptr ? model.chat->media_note(media) : "";
}

// A file is shown if its type says that it is text, and it is.
std::string encoded_file(std::string_view type, std::string_view base64, const ServedModel& model) {
  if (type.starts_with("image/")) return note_for(Media::kImage, model);
  if (type.starts_with("text/") || type.find("json") != type.npos || type.ends_with("xml")) {
    const std::optional<std::string> text = decode_base64(base64);
    if (text && to_valid_utf8(*text) == *text) return *text;
  }
  return note_for(Media::kFile, model);
}

std::string read_file_part(const Field& file, const ServedModel& model) {
  constexpr std::string_view kScheme = "data:";
  constexpr std::string_view kEncoding = ";base64,";
  std::string text = file["filename"].optional_string().value_or("");
  const Field data = file["file_data"];
  const std::string_view url = data ? std::string_view(data.string()) : "";
  const size_t type_end = url.find(kEncoding);
  if (!url.starts_with(kScheme) || type_end == url.npos) {
    add_part(text, note_for(Media::kFile, model));
  } else {
    add_part(text, encoded_file(url.substr(0, type_end).substr(kScheme.size()),
                                url.substr(type_end + kEncoding.size()), model));
  }
  return text;
}

std::string read_document(const Field& document, const ServedModel& model) {
  std::string text = document["title"].optional_string().value_or("");
  add_part(text, document["context"].optional_string().value_or(""));
  const Field source = document["source"];
  const std::string type = source["type"].optional_string().value_or("");
  if (type == "text") {
    add_part(text, source["data"].string());
  } else if (type == "content") {
    add_part(text, read_parts(source["content"], model));
  } else if (type == "base64") {
    add_part(text, encoded_file(source["media_type"].optional_string().value_or(""),
                                source["data"].string(), model));
  } else {
    add_part(text, note_for(Media::kFile, model));
  }
  return text;
}

std::string read_search_result(const Field& result, const ServedModel& model) {
  std::string text = result["title"].optional_string().value_or("");
  add_part(text, result["source"].optional_string().value_or(""));
  add_part(text, read_parts(result["content"], model));
  return text;
}

void drop_opaque_members(Json& value) {
  if (!value.is_structured()) return;
  if (value.is_object()) {
    const auto type = value.find("type");
    const bool is_encoded = type != value.end() && *type == "base64";
    const bool is_drawing = type != value.end() && *type == "image_generation_call";
    if (is_encoded) value.erase("data");
    if (is_drawing) value.erase("result");
    for (const char* name : {"cache_control", "encrypted_content", "encrypted_index",
                             "encrypted_stdout", "fingerprint", "id", "image_url"}) {
      value.erase(name);
    }
  }
  for (Json& member : value) drop_opaque_members(member);
}

}  // namespace

std::string read_part(const Field& part, const ServedModel& model) {
  if (part.is_string()) return part.string();
  const std::string type = part.is_object() ? part["type"].optional_string().value_or("") : "";
  const auto mentions = [&](std::string_view word) { return type.find(word) != type.npos; };
  const bool is_bare_text = type.empty() && part.is_object() && part["text"].is_string();
  if (type == "text" || type.ends_with("_text") || is_bare_text) return part["text"].string();
  if (type == "refusal") return part["refusal"].string();
  if (type == "document") return read_document(part, model);
  if (type == "search_result") return read_search_result(part, model);
  if (type == "file") return read_file_part(part["file"].is_object() ? part["file"] : part, model);
  if (type == "input_file") return read_file_part(part, model);
  if (mentions("image") || mentions("screenshot")) return note_for(Media::kImage, model);
  if (mentions("audio")) return note_for(Media::kAudio, model);
  if (mentions("video")) return note_for(Media::kVideo, model);
  return record_of(part);
}

std::string read_parts(const Field& content, const ServedModel& model) {
  if (content.is_string() || content.is_object()) return read_part(content, model);
  std::string text;
  for (const Field& part : content.items()) add_part(text, read_part(part, model));
  return text;
}

std::string record_of(const Field& part) {
  Json record = part.json();
  drop_opaque_members(record);
  return json_text(record);
}

void add_part(std::string& text, std::string_view part) {
  if (!text.empty() && !part.empty()) text += "\n\n";
  text += part;
}

}  // namespace tacit
