#include "chat/handoff/text/passages.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <utility>

#include "chat/handoff/text/words.h"
#include "chat/white_space.h"
#include "tokenizer/unicode.h"

namespace tacit::handoff {
namespace {

// All in bytes.
constexpr size_t kLongestWholeText = 140;
constexpr size_t kShortText = 200;
constexpr size_t kShortSentence = 40;  // it seldom stands without its neighbour
constexpr size_t kLongestPassage = 480;
constexpr size_t kLongestIntroduction = 120;
constexpr size_t kWrappedLine = 56;

constexpr size_t kFewestPastedLines = 3;
constexpr size_t kNowhere = std::string_view::npos;

constexpr std::array<std::string_view, 5> kWideStops = {"。", "！", "？", "।", "؟"};
constexpr std::array<std::string_view, 6> kClauseEnds = {", ", "; ", "，", "、", "；", " | "};
constexpr std::array<std::string_view, 14> kWrapperWords = {
    "tool",        "result",  "response", "output",   "stdout",      "stderr",   "reminder",
    "environment", "context", "file",     "document", "observation", "command-", "_instructions"};
constexpr std::string_view kCodexInstructions = "# AGENTS.md instructions";

bool is_lower_case(char c) {
  return c >= 'a' && c <= 'z';
}

// Of "Dr.", "e.g." or "14.", which is an ordinal in many languages.
bool ends_with_abbreviation(std::string_view text) {
  const std::string_view end = text.substr(text.size() - std::min<size_t>(text.size(), 4));
  const std::string_view word = end.substr(end.rfind(' ') + 1);
  if (word.size() == 3) return word[1] == '.' && !is_digit(word[2]);
  return word.size() == 1 || (word.size() == 2 && (!is_lower_case(word[0]) || word == "vs"));
}

// In bytes, of the first sentence.
size_t sentence_size(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("! ") || rest.starts_with("? ") ||
        (rest.starts_with(". ") && !ends_with_abbreviation(text.substr(0, at)))) {
      return at + 2;
    }
    for (const std::string_view stop : kWideStops) {
      if (rest.starts_with(stop)) return at + stop.size();
    }
  }
  return text.size();
}

// The run of backticks or tildes with which `line` opens a block of code. Empty if it does not.
std::string_view fence_of(std::string_view line) {
  line = trimmed(line);
  if (!line.starts_with("```") && !line.starts_with("~~~")) return {};
  const std::string_view fence = line.substr(0, line.find_first_not_of(line[0]));
  return line[0] == '`' && line.find('`', fence.size()) != kNowhere ? "" : fence;
}

bool closes_fence(std::string_view line, std::string_view fence) {
  return trimmed(line) == fence_of(line) && fence_of(line).starts_with(fence);
}

bool is_item(std::string_view line) {
  return without_bullet(line).size() < trimmed(line).size();
}

// The end tag of the wrapper, such as <tool_response>, with which `line` starts. Empty if none.
std::string wrapper_end(std::string_view line) {
  if (line.starts_with(kCodexInstructions)) return "</INSTRUCTIONS>";
  if (!line.starts_with('<') || line.starts_with("</") || line.ends_with("/>")) return {};
  const std::string_view name = line.substr(1, line.find_first_of(" >") - 1);
  const bool is_wrapper = std::ranges::any_of(
      kWrapperWords, [&](std::string_view word) { return name.find(word) != kNowhere; });
  return is_wrapper && name.size() < kShortSentence ? "</" + std::string(name) + '>' : "";
}

// A client may join a wrapper and the user's words with nothing between them.
void add_parted_line(std::string_view line, std::vector<std::string_view>& lines) {
  const size_t close = line.rfind("</");
  const size_t open = line.rfind('<');
  const auto is_wrapper = [&](size_t name) {
    return !wrapper_end('<' + std::string(line.substr(name, kShortSentence))).empty();
  };
  size_t cut = 0;
  if (close != kNowhere && is_wrapper(close + 2)) {
    cut = line.find('>', close) + 1;
  } else if (open != kNowhere && line.ends_with('>') && is_wrapper(open + 1)) {
    cut = open;
  }
  if (!is_blank(line.substr(0, cut)) && cut < line.size()) {
    lines.push_back(line.substr(0, cut));
    line.remove_prefix(cut);
  }
  lines.push_back(line);
}

bool looks_printed(std::string_view line) {
  const std::string_view text = trimmed(line);
  if (text.empty() || is_item(line)) return false;
  if (line.starts_with("  ") || line.starts_with('\t')) return true;
  if (std::string_view("[{}$|").find(text.front()) != kNowhere ||
      std::string_view(";{}").find(text.back()) != kNowhere) {
    return true;
  }
  const size_t marks = std::ranges::count_if(
      text, [](uint8_t c) { return c < 0x80 && c != ' ' && std::isalpha(c) == 0; });
  return marks * 4 > text.size();
}

// How many of `lines`, from the first on, were pasted. One that is never closed runs to the end.
size_t count_pasted(std::span<const std::string_view> lines) {
  const auto through = [&](size_t from, auto is_last) {
    const auto last = std::find_if(lines.begin() + from, lines.end(), is_last);
    return std::min<size_t>(last - lines.begin() + 1, lines.size());
  };
  if (const std::string_view fence = fence_of(lines[0]); !fence.empty()) {
    return through(1, [&](std::string_view line) { return closes_fence(line, fence); });
  }
  if (const std::string end = wrapper_end(trimmed(lines[0])); !end.empty()) {
    int depth = 0;
    return through(0, [&](std::string_view line) {
      depth += wrapper_end(trimmed(line)) == end ? 1 : 0;
      return line.find(end) != kNowhere && --depth == 0;
    });
  }
  const auto is_quoted = [](std::string_view line) { return line.starts_with("> "); };
  if (is_quoted(lines[0])) return std::ranges::find_if_not(lines, is_quoted) - lines.begin();
  const size_t count = std::ranges::find_if_not(lines, looks_printed) - lines.begin();
  return count >= kFewestPastedLines ? count : 0;
}

class PassageList {
 public:
  void add_line(std::string_view line) {
    if (fence_.empty() ? !fence_of(line).empty() : closes_fence(line, fence_)) {
      end_paragraph();
      fence_ = fence_.empty() ? fence_of(line) : "";
      return;
    }
    const std::string text = one_line(line);
    if (text.empty()) return end_paragraph();
    // Code is quoted as code, after the words that say what it is.
    if (!fence_.empty()) {
      if (passages_.empty()) passages_.emplace_back();
      passages_.back().append(passages_.back().empty() ? "" : " ").append(code_span(text));
      return;
    }
    const bool was_wrapped = paragraph_.size() >= kWrappedLine && !is_item(text) &&
                             (is_lower_case(paragraph_.back()) || paragraph_.back() == ',');
    if (was_wrapped) {
      paragraph_.append(" ").append(text);
      return;
    }
    end_paragraph();
    is_listed_ = is_item(text);
    paragraph_ = text;
  }

  std::vector<std::string> finish() {
    end_paragraph();
    return std::move(passages_);
  }

 private:
  void end_paragraph() {
    const std::string text = std::exchange(paragraph_, {});
    if (text.empty()) return;
    if (!introduction_.empty() && (is_listed_ || passages_.back() == introduction_)) {
      return add_item(text);
    }
    add_sentences(without_bullet(text), "");
    const bool introduces = text.ends_with(':') || text.ends_with("：") || text.ends_with(":**");
    introduction_ = introduces ? abridged(passages_.back(), kLongestIntroduction) : "";
    has_items_ = false;
  }

  void add_item(std::string_view item) {
    const size_t room = std::exchange(has_items_, true) ? kShortText : kLongestPassage;
    if (passages_.back().size() + item.size() < room) {
      passages_.back().append(" ").append(item);
    } else {
      add_sentences(item, introduction_ + ' ');
    }
  }

  void add_sentences(std::string_view text, const std::string& prefix) {
    while (!text.empty()) {
      const std::string_view window = text.substr(0, good_cut(text, kLongestPassage));
      size_t size = sentence_size(window);
      while (size < window.size()) {
        const size_t next = sentence_size(window.substr(size));
        if (std::min(size, next) >= kShortSentence || size + next > kShortText) break;
        size += next;
      }
      passages_.push_back(prefix + std::string(trimmed(text.substr(0, size))));
      text.remove_prefix(size);
    }
  }

  std::vector<std::string> passages_;
  std::string paragraph_;
  std::string introduction_;  // of the list that may follow
  bool has_items_ = false;
  bool is_listed_ = false;  // the paragraph is an item
  std::string_view fence_;  // that is open
};

// In bytes, of the terminal's control sequence with which `text` starts, if it does.
size_t escape_size(std::string_view text) {
  if (!text.starts_with("\033[")) return 0;
  return std::min(text.find_first_not_of("0123456789;?", 2), text.size() - 1) + 1;
}

bool is_invisible(int32_t code) {
  return code <= ' ' || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xfeff;
}

}  // namespace

void for_each_line(std::string_view text, FunctionRef<void(std::string_view)> visit) {
  while (!text.empty()) {
    const size_t size =
        std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }) - text.begin();
    visit(text.substr(0, size));
    text.remove_prefix(
        std::min(size + (text.substr(size).starts_with("\r\n") ? 2 : 1), text.size()));
  }
}

std::string one_line(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const size_t escape = escape_size(text);
    const Character character = first_character(text);
    if (!is_invisible(character.code)) {
      line += text.substr(0, character.size);
    } else if (escape == 0 && !line.empty() && line.back() != ' ') {
      line += ' ';
    }
    text.remove_prefix(std::max(escape, character.size));
  }
  if (line.ends_with(' ')) line.pop_back();
  return line;
}

size_t good_cut(std::string_view text, size_t longest) {
  if (text.size() <= longest) return text.size();
  const std::string_view window = text.substr(0, longest);
  size_t cut = 0;
  for (size_t next = 0; (next = cut + sentence_size(window.substr(cut))) < longest;) cut = next;
  if (cut >= longest / 2) return cut;
  for (const std::string_view end : kClauseEnds) {
    if (const size_t at = window.rfind(end); at != kNowhere) cut = std::max(cut, at + end.size());
  }
  if (cut >= longest / 2) return cut;
  for (const char* marks : {" ", ",;=&(\"'"}) {
    const size_t at = window.find_last_of(marks);
    if (at != kNowhere && at >= longest / 4) return at + 1;
  }
  for (cut = longest; cut + 3 > longest && (static_cast<uint8_t>(text[cut]) & 0xc0) == 0x80;) --cut;
  return cut;
}

std::string abridged(std::string_view text, size_t longest) {
  const std::string_view start = text.substr(0, good_cut(text, 8 * longest));
  const std::string line = one_line(start);
  const size_t size = good_cut(line, longest);
  return size == line.size() && start.size() == text.size() ? line : line.substr(0, size) + "…";
}

std::string code_span(std::string_view line) {
  size_t longest_run = 0;
  size_t run = 0;
  for (const char c : line) {
    run = c == '`' ? run + 1 : 0;
    longest_run = std::max(longest_run, run);
  }
  const std::string fence(longest_run + 1, '`');
  const std::string padding = fence.size() > 1 ? " " : "";
  return fence + padding + std::string(line) + padding + fence;
}

std::string_view without_bullet(std::string_view line) {
  line = trimmed(line);
  for (const std::string_view bullet : {"- ", "* ", "+ ", "• ", "・"}) {
    if (line.size() > bullet.size() && line.starts_with(bullet)) {
      return trimmed(line.substr(bullet.size()));
    }
  }
  const size_t digits = line.find_first_not_of("0123456789");
  if (digits != 1 && digits != 2) return line;
  const std::string_view rest = line.substr(digits);
  return rest.starts_with(". ") || rest.starts_with(") ") ? trimmed(rest.substr(2)) : line;
}

std::vector<Block> blocks_of(std::string_view message) {
  std::vector<std::string_view> lines;
  for_each_line(message, [&](std::string_view line) { add_parted_line(line, lines); });
  std::vector<Block> blocks;
  bool follows_words = false;
  for (std::span<const std::string_view> rest = lines; !rest.empty();) {
    const size_t pasted = count_pasted(rest);
    const size_t count = std::max<size_t>(pasted, 1);
    const std::string_view text(rest[0].begin(), rest[count - 1].end());
    // A command or two belong to the sentence before them.
    const bool is_introduced =
        !fence_of(rest[0]).empty() && text.size() <= kShortText && follows_words;
    const Block block{text, pasted > 0 && !is_introduced, !wrapper_end(trimmed(rest[0])).empty()};
    if (!is_blank(text)) follows_words = pasted == 0;
    if (!blocks.empty() && blocks.back().is_pasted == block.is_pasted &&
        blocks.back().is_wrapped == block.is_wrapped) {
      blocks.back().text = {blocks.back().text.begin(), text.end()};
    } else {
      blocks.push_back(block);
    }
    rest = rest.subspan(count);
  }
  return blocks;
}

std::vector<std::string> passages_of(std::string_view prose) {
  if (prose.size() <= kLongestWholeText && prose.find("```") == kNowhere) {
    std::string line = one_line(prose);
    return line.empty() ? std::vector<std::string>() : std::vector{std::move(line)};
  }
  PassageList list;
  for_each_line(prose, [&](std::string_view line) { list.add_line(line); });
  return list.finish();
}

bool is_question(std::string_view passage) {
  const auto asks = [](std::string_view sentence) {
    return sentence.ends_with('?') || sentence.ends_with("？") || sentence.ends_with("؟");
  };
  if (!asks(passage)) return false;
  while (!passage.empty()) {
    const std::string_view sentence = passage.substr(0, sentence_size(passage));
    if (!asks(trimmed(sentence)) && topics_of(sentence).size() > 1) return false;
    passage.remove_prefix(sentence.size());
  }
  return true;
}

}  // namespace tacit::handoff
