#include "chat/handoff/notes/earlier.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "chat/handoff/quotes.h"
#include "chat/handoff/text/passages.h"
#include "chat/white_space.h"

namespace tacit::handoff {
namespace {

constexpr size_t kLongestCarriedLine = 2048;  // bytes
// More than the engine ever puts in a handoff, or beside one.
constexpr size_t kMostBytesSearched = 32 << 10;
constexpr size_t kMostQuotedPassages = 2048;

SectionId section_named(std::string_view heading) {
  const auto* found = std::ranges::find(kSections, trimmed(heading), &Section::heading);
  return found == kSections.end() ? kCriticalContext
                                  : static_cast<SectionId>(found - kSections.begin());
}

void add_carried_line(std::string_view line, SectionId section, std::vector<Note>& notes) {
  std::string_view text = without_bullet(line);
  if (text.empty() || text == "None" || text == "…") return;
  const Note::Label label = take_label(text);
  if (text.size() <= kLongestCarriedLine) {
    return notes.push_back({.label = label, .section = section, .text = one_line(text)});
  }
  for (std::string& passage : passages_of(text)) {
    notes.push_back({.label = label, .section = section, .text = std::move(passage)});
  }
}

}  // namespace

EarlierHandoff read_handoff(std::string_view text) {
  EarlierHandoff earlier;
  std::optional<SectionId> section;
  for_each_line(text, [&](std::string_view line) {
    if (introduces_quote(line)) {
      earlier.quotes.emplace_back();
    } else if (!earlier.quotes.empty()) {
      earlier.quotes.back().append(line).append("\n");
    } else if (line.starts_with("## ")) {
      section = section_named(line.substr(3));
    } else if (!section || (section == kFiles && without_bullet(line) == trimmed(line))) {
      earlier.remarks.append(line).append("\n");
    } else if (!line.starts_with('#')) {
      add_carried_line(line, *section, earlier.notes);
    }
  });
  return earlier;
}

std::vector<std::string> quoted_passages(const EarlierHandoff& earlier) {
  std::string noted;
  for (const Note& note : earlier.notes) {
    if (note.label == Note::Label::kUser && noted.size() < kMostBytesSearched)
      noted += note.text + '\n';
  }
  std::vector<std::string> passages;
  for (const std::string& quote : earlier.quotes) {
    for (const Block& block : blocks_of(quote)) {
      // A blank line may be all that parts two messages.
      for (std::string_view rest = block.is_pasted ? "" : block.text; !rest.empty();) {
        const std::string_view paragraph = rest.substr(0, rest.find("\n\n"));
        std::ranges::move(passages_of(paragraph), std::back_inserter(passages));
        rest.remove_prefix(std::min(paragraph.size() + 2, rest.size()));
      }
    }
  }
  passages.resize(std::min(passages.size(), kMostQuotedPassages));
  std::erase_if(passages, [&](const std::string& passage) {
    return noted.find(passage) != std::string::npos;
  });
  return passages;
}

bool looks_like_handoff(std::string_view text) {
  if (text.find("## ") == std::string_view::npos) return false;
  const size_t headings = std::ranges::count_if(kSections, [&](const Section& section) {
    return text.find(fmt::format("## {}", section.heading)) != std::string_view::npos;
  });
  return headings > kSections.size() / 2;
}

}  // namespace tacit::handoff
