#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/state_table.h"
#include "grammar/token_index.h"
#include "grammar/token_mask.h"

namespace tacit::grammar {

// Enforces "uniqueItems", which no grammar can. It reads the reply beside a StateTable, from where
// that opens a set until the set's "]", and remembers the items.
class DistinctItems {
 public:
  bool active() const { return !sets_.empty(); }

  // Takes a byte that the table allows. Returns false if it ends an item that has come before.
  bool read(char byte, bool opens_set);

  // Files away the items that have ended, so that copies are cheap.
  void settle();

  // False if `bytes`, which the table allows, repeat an item or leave no way not to.
  bool allows(std::string_view bytes, StateTable& table, StateId state) const;

  // Removes such tokens from the mask of `state`.
  void narrow(TokenMask& mask, const TokenIndex& tokens, StateTable& table, StateId state) const;

 private:
  struct Items;
  class Lookahead;

  struct Set {
    int32_t depth = 0;                   // of its items
    size_t start = 0;                    // of the current item, in text_
    std::shared_ptr<const Items> items;  // null if there is none yet
    std::vector<std::string> latest;     // items that are not among those yet
  };

  bool end_item();
  bool read_outside_string(char byte, bool opens_set);

  // What the earlier items that start as the current ones do go on with.
  std::vector<std::string_view> repeating_ends(size_t most) const;

  std::vector<Set> sets_;  // the outermost first
  std::string text_;       // of the outermost current item, without white space
  int32_t depth_ = 0;
  bool between_items_ = false;  // one has ended, and no comma has come
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace tacit::grammar
