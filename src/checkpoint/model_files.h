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

// In order of name. `extension` includes its dot.
std::vector<std::filesystem::path> files_with_extension(const std::filesystem::path& folder,
                                                        std::string_view extension);

// Of ASCII letters only, for comparing names.
std::string lower_case(std::string_view text);

// Vision projectors and importance matrices are GGUF files too, and are published beside models.
bool is_gguf_companion(const std::filesystem::path& file);

// A file of the only GGUF model in `folder`, or failing that in its subfolders. Several models are
// an Error that lists them.
std::optional<std::filesystem::path> find_gguf_model(const std::filesystem::path& folder);

// Recognises what a failed download leaves in place of a file: nothing, a Git LFS pointer or a web
// page.
void reject_failed_download(std::string_view contents, const std::filesystem::path& path);
void reject_failed_download(const MappedFile& file);

}  // namespace tacit
