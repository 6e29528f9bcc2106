#include "cli/chat/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "chat/utf8_decoder.h"
#include "chat/white_space.h"
#include "cli/chat/tty.h"
#include "tokenizer/unicode.h"

namespace tacit::terminal {
namespace {

constexpr int kHistoryEntries = 1000;
constexpr std::wstring_view kEndOfPaste = L"\033[201~";

using HistoryList = std::unique_ptr<History, void (*)(History*)>;

HistoryList load_history(const std::filesystem::path& file) {
  HistoryList list(history_init(), history_end);
  if (!list) fail("the line editor cannot start");
  HistEvent event{};
  history(list.get(), &event, H_SETSIZE, kHistoryEntries);
  history(list.get(), &event, H_SETUNIQUE, 1);
  history(list.get(), &event, H_LOAD, file.c_str());
  return list;
}

// Reads the file anew, since other chats add to it too.
void append_to_history(const std::filesystem::path& file, const std::string& message) {
  const WriteLock lock(file);
  const HistoryList list = load_history(file);
  HistEvent event{};
  history(list.get(), &event, H_ENTER, message.c_str());
  // libedit would overwrite the file in place, and it writes only to real files.
  const auto close_file = [](std::FILE* stream) { std::fclose(stream); };
  const std::unique_ptr<std::FILE, decltype(close_file)> copy(std::tmpfile());
  if (!copy || history(list.get(), &event, H_SAVE_FP, copy.get()) < 0) return;
  std::string contents(std::max(std::ftell(copy.get()), 0L), '\0');
  if (std::fseek(copy.get(), 0, SEEK_SET) != 0) return;
  contents.resize(std::fread(contents.data(), 1, contents.size(), copy.get()));
  write_atomically(file, contents);
}

const char* prompt(EditLine* /*editor*/) {
  return "> ";
}

unsigned char break_line(EditLine* editor, wint_t /*key*/) {
  el_winsertstr(editor, L"\n");
  return CC_REFRESH;
}

// No key within a paste is a command, and its line breaks do not send it.
unsigned char take_paste(EditLine* editor, wint_t /*key*/) {
  std::wstring text;
  for (wchar_t c = 0, previous = 0; !text.ends_with(kEndOfPaste); previous = c) {
    if (el_wgetc(editor, &c) != 1) return CC_EOF;
    if (c != L'\0' && (c != L'\n' || previous != L'\r')) text += c == L'\r' ? L'\n' : c;
  }
  text.resize(text.size() - kEndOfPaste.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

}  // namespace

class LineEditor::Implementation {
 public:
  Implementation(std::FILE* screen, std::filesystem::path history_file)
      : screen_(screen),
        history_file_(std::move(history_file)),
        history_(load_history(history_file_)),
        editor_(el_init("tacit", stdin, screen, stderr), el_end) {
    if (!editor_) fail("the line editor cannot start");
    EditLine* editor = editor_.get();
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_GETCFN, get_character);
    el_set(editor, EL_PROMPT, prompt);
    el_set(editor, EL_HIST, history, history_.get());
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
    el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(editor, EL_BIND, "^I", "ed-insert", nullptr);
    el_source(editor, nullptr);  // ~/.editrc
    el_wset(editor, EL_ADDFN, L"break-line", L"Start another line", break_line);
    el_wset(editor, EL_ADDFN, L"take-paste", L"Insert pasted text", take_paste);
    el_set(editor, EL_BIND, "\\e\\r", "break-line", nullptr);
    el_set(editor, EL_BIND, "\\e[200~", "take-paste", nullptr);
    // What is typed or pasted during a reply must wait unseen and unchanged.
    el_set(editor, EL_SETTY, "-x", "-echo", "-icanon", "-icrnl", nullptr);
    el_set(editor, EL_SETTY, "-d", "-icrnl", "-inlcr", nullptr);
  }

  std::optional<std::string> read() {
    clear_interrupt();
    while (true) {
      int count = 0;
      const char* line = el_gets(editor_.get(), &count);
      if (std::exchange(interrupted_, false)) {
        std::fputs("^C (Ctrl-D leaves)\n", screen_);
        continue;
      }
      if (line == nullptr || is_ending()) {
        std::fputc('\n', screen_);
        return std::nullopt;
      }
      std::string message = line;
      if (message.ends_with('\n')) message.pop_back();
      if (!is_blank(message)) remember(message);
      return message;
    }
  }

 private:
  // As libedit wants it: 1 for a character, 0 at the end of the input, and -1 to give up the line.
  static int get_character(EditLine* editor, wchar_t* character) {
    void* data = nullptr;
    el_get(editor, EL_CLIENTDATA, &data);
    Implementation& self = *static_cast<Implementation*>(data);
    while (self.typed_.empty()) {
      const Wake wake = wait_for_input();
      if (wake == Wake::kResize) el_resize(editor);
      if (wake == Wake::kResume) el_set(editor, EL_REFRESH);
      if (wake == Wake::kEnd || (wake == Wake::kInput && !self.read_keys())) return 0;
      if (wake == Wake::kInterrupt) {
        self.interrupted_ = true;
        return -1;
      }
    }
    *character = self.typed_.front();
    self.typed_.pop_front();
    return 1;
  }

  bool read_keys() {
    std::array<char, 4096> bytes{};
    const ssize_t count = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    if (count <= 0) return count < 0 && (errno == EINTR || errno == EAGAIN);
    const std::string text = decoder_.push({bytes.data(), static_cast<size_t>(count)});
    for (std::string_view rest = text; !rest.empty();) {
      const Character character = first_character(rest);
      typed_.push_back(character.code);
      rest.remove_prefix(character.size);
    }
    return true;
  }

  void remember(const std::string& message) {
    HistEvent event{};
    history(history_.get(), &event, H_ENTER, message.c_str());
    try {
      append_to_history(history_file_, message);
    } catch (const Error&) {
      return;  // the message itself is saved with the conversation, which reports its failures
    }
  }

  std::FILE* screen_;
  std::filesystem::path history_file_;
  HistoryList history_;
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_;
  Utf8Decoder decoder_;
  std::deque<wchar_t> typed_;
  bool interrupted_ = false;
};

LineEditor::LineEditor(std::FILE* screen, std::filesystem::path history_file)
    : implementation_(std::make_unique<Implementation>(screen, std::move(history_file))) {}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() {
  return implementation_->read();
}

}  // namespace tacit::terminal
