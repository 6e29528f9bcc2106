#include "chat/jinja/text.h"

#include <algorithm>

namespace tacit::jinja {
namespace {

constexpr size_t kBlockBytes = 64;

int64_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return !is_continuation(byte); });
}

bool is_ascii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char byte) { return (byte & 0x80) == 0; });
}

}  // namespace

int64_t Text::Buffer::characters_before(size_t offset) const {
  if (ascii) return static_cast<int64_t>(offset);
  const size_t block = offset / kBlockBytes;
  const auto rest = std::string_view(bytes).substr(block * kBlockBytes, offset % kBlockBytes);
  return (block == 0 ? 0 : block_ends[block - 1]) + count_characters(rest);
}

void Text::Buffer::mark_user(size_t begin, size_t end) {
  if (!user_ranges.empty() && user_ranges.back().end == begin) {
    user_ranges.back().end = end;
  } else {
    user_ranges.push_back({begin, end});
  }
}

Text::Text(std::string_view bytes, Origin origin) {
  append(bytes, origin);
}

int64_t Text::length() const {
  return index_at(size());
}

int64_t Text::index_at(size_t offset) const {
  if (empty()) return 0;
  return buffer_->characters_before(begin_ + offset) - buffer_->characters_before(begin_);
}

size_t Text::offset_of(int64_t index) const {
  if (index == 0 || buffer_->ascii) return index;
  Budget::spend(4);
  const int64_t target = buffer_->characters_before(begin_) + index;
  const std::vector<int64_t>& ends = buffer_->block_ends;
  size_t offset = (std::ranges::upper_bound(ends, target) - ends.begin()) * kBlockBytes;
  for (int64_t seen = buffer_->characters_before(offset); offset < end_; ++offset) {
    if (!is_continuation(buffer_->bytes[offset]) && seen++ == target) break;
  }
  return std::min(offset, end_) - begin_;
}

Text Text::between(size_t begin, size_t end) const {
  Text part = *this;
  part.begin_ = begin_ + begin;
  part.end_ = begin_ + end;
  return part;
}

Text Text::character(int64_t index) const {
  const size_t begin = offset_of(index);
  size_t end = begin;
  read_character(view(), end);
  return between(begin, end);
}

void Text::append(const Text& text) {
  append_marked(text.view(), text.user_ranges());
}

void Text::append(std::string_view bytes, Origin origin) {
  const TextRange whole{0, bytes.size()};
  append_marked(bytes, {&whole, origin == Origin::kUser ? 1U : 0U});
}

void Text::append_marked(std::string_view bytes, std::span<const TextRange> ranges) {
  Budget::spend_on_bytes(bytes.size());
  if (bytes.empty()) return;
  Budget::allow_text(size() + bytes.size());
  const bool in_place = buffer_ && end_ == buffer_->bytes.size() &&
                        (buffer_->allocation.is_local() || buffer_.use_count() == 1);
  Text original;  // `bytes` may lie in its buffer
  if (!in_place) {
    std::swap(original, *this);
    Budget::spend(2);
    buffer_ = std::make_shared<Buffer>();
    append(original);
  }

  Buffer& buffer = *buffer_;
  buffer.allocation.resize(sizeof(Buffer) + end_ + bytes.size() +
                           (buffer.user_ranges.size() + ranges.size()) * sizeof(TextRange));
  buffer.ascii = buffer.ascii && is_ascii(bytes);
  for (const TextRange& range : ranges) buffer.mark_user(end_ + range.begin, end_ + range.end);
  buffer.bytes.append(bytes);
  end_ = buffer.bytes.size();

  std::vector<int64_t>& ends = buffer.block_ends;
  while (!buffer.ascii && ends.size() < end_ / kBlockBytes) {
    const std::string_view block(&buffer.bytes[ends.size() * kBlockBytes], kBlockBytes);
    ends.push_back((ends.empty() ? 0 : ends.back()) + count_characters(block));
  }
}

std::vector<TextRange> Text::user_ranges() const {
  std::vector<TextRange> ranges;
  if (empty()) return ranges;
  const std::vector<TextRange>& all = buffer_->user_ranges;
  for (auto range = std::ranges::upper_bound(all, begin_, {}, &TextRange::end);
       range != all.end() && range->begin < end_; ++range) {
    Budget::spend();
    ranges.push_back(
        {std::max(range->begin, begin_) - begin_, std::min(range->end, end_) - begin_});
  }
  return ranges;
}

Origin Text::origin() const {
  return user_ranges().empty() ? Origin::kTemplate : Origin::kUser;
}

Text Text::as_markup(bool markup) const {
  Text text = *this;
  text.markup_ = markup;
  return text;
}

}  // namespace tacit::jinja
