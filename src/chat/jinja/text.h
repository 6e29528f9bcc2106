#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/jinja/budget.h"
#include "chat/jinja/unicode.h"
#include "tokenizer/tokenizer.h"

namespace tacit::jinja {

enum class Origin { kTemplate, kUser };

// A UTF-8 string that knows which of its bytes a user wrote. Offsets and sizes count bytes; indices
// and lengths count characters.
//
// A Text is a window on a shared buffer, so copies and substrings take constant time. A window that
// ends where its buffer does is extended in place, which leaves the other windows as they were and
// makes `s = s + piece` linear over a loop.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate);

  // Valid until this Text, or a copy or substring of it, is appended to.
  std::string_view view() const {
    return buffer_ ? std::string_view(buffer_->bytes.data() + begin_, size()) : "";
  }
  size_t size() const { return end_ - begin_; }
  bool empty() const { return begin_ == end_; }

  int64_t length() const;
  int64_t index_at(size_t offset) const;
  size_t offset_of(int64_t index) const;  // 0 <= index <= length()

  Text between(size_t begin, size_t end) const;
  Text from(size_t begin) const { return between(begin, size()); }
  Text character(int64_t index) const;

  void append(const Text& text);
  void append(std::string_view bytes, Origin origin = Origin::kTemplate);

  // Sorted, and neither empty nor adjacent.
  std::vector<TextRange> user_ranges() const;

  // kUser if any part is.
  Origin origin() const;

  // Jinja's `safe` mark: `+` escapes the other operand for HTML.
  bool is_markup() const { return markup_; }
  Text as_markup(bool markup = true) const;

  // Rewrites each character with `write(out, character, offset)`, keeping its origin.
  template <class Write>
  Text map_characters(Write write) const;

 private:
  struct Buffer {
    std::string bytes;
    std::vector<TextRange> user_ranges;
    std::vector<int64_t> block_ends;  // characters up to the end of each whole block of bytes
    bool ascii = true;
    Allocation allocation;

    int64_t characters_before(size_t offset) const;
    void mark_user(size_t begin, size_t end);
  };

  void append_marked(std::string_view bytes, std::span<const TextRange> user_ranges);

  std::shared_ptr<Buffer> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool markup_ = false;
};

template <class Write>
Text Text::map_characters(Write write) const {
  constexpr size_t kPieceBytes = 1 << 16;
  Budget::spend(static_cast<int64_t>(size() / 2));
  const std::string_view bytes = view();
  Text result;
  size_t offset = 0;
  std::string piece;
  const auto write_up_to = [&](size_t end, Origin piece_origin) {
    while (offset < end) {
      piece.clear();
      while (offset < end && piece.size() < kPieceBytes) {
        const size_t start = offset;
        write(piece, read_character(bytes.substr(0, end), offset), start);
      }
      result.append(piece, piece_origin);
    }
  };
  for (const TextRange& range : user_ranges()) {
    write_up_to(range.begin, Origin::kTemplate);
    write_up_to(range.end, Origin::kUser);
  }
  write_up_to(size(), Origin::kTemplate);
  return result;
}

}  // namespace tacit::jinja
