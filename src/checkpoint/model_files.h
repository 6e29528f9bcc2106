#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Finding a model's files on disk. Every failure is an Error that names the file or folder.
namespace tacit {

class MappedFile;

// True for a broken link and an unreadable file too, so that opening them reports the cause.
bool is_present(const std::filesystem::path& path);

// In any case. `extension` is in lower case, and includes its dot.
bool has_extension(const std::filesystem::path& path, std::string_view extension);

// In order of name.
std::vector<std::filesystem::path> files_with_extension(const std::filesystem::path& folder,
                                                        std::string_view extension);

// Of ASCII letters only, for comparing names.
std::string lower_case(std::string_view text);

// Vision projectors, importance matrices and draft heads are GGUF files that lie beside models.
bool is_gguf_companion(const std::filesystem::path& file);

// WHOLE.partNUMBERofCOUNT: a GGUF file that was cut into plain runs of bytes, unlike shards.
struct GgufPart {
  std::string whole;
  int number = 0;  // from 1
  int count = 0;
};

std::optional<GgufPart> parse_gguf_part(const std::filesystem::path& file);

// The model in the folder `path`: the folder of its safetensors, or one of its GGUF files.
// Subfolders count if the folder itself has none, and a repository in the hub's cache stands for
// its main branch. Several models are an Error that lists them. Any other path comes back as it is.
std::filesystem::path locate_model(const std::filesystem::path& path);

// Recognises what a failed download leaves in place of a file: nothing, a Git LFS pointer, a web
// page or the zeros of reserved space.
void reject_failed_download(std::string_view contents, const std::filesystem::path& path);

// For a binary file, it also quotes a short text in its place.
void reject_failed_download(const MappedFile& file);

}  // namespace tacit
