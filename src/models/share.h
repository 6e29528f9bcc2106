#pragma once

#include <cstdint>

#include "base/arithmetic.h"

namespace tacit {

// An axis of some weights, and the part of it that one rank holds, which may be none.
struct Share {
  // All of an axis. NOLINTNEXTLINE(google-explicit-constructor): a shape lists sizes and shares.
  Share(int64_t size) : whole(size), own{0, size} {}
  Share(int64_t size, Range part) : whole(size), own(part) {}

  int64_t size() const { return own.size(); }
  bool empty() const { return size() == 0; }
  bool is_whole() const { return size() == whole; }

  // True on exactly one rank.
  bool holds_first() const { return own.begin == 0 && !empty(); }

  // The same share of an axis with `values` values for each item of this one.
  Share operator*(int64_t values) const {
    return {whole * values, {own.begin * values, own.end * values}};
  }

  // The groups of `items` items that this share has any of.
  Share groups_of(int64_t items) const {
    return {whole / items, empty() ? Range{} : Range{own.begin / items, divide_up(own.end, items)}};
  }

  int64_t whole;
  Range own;
};

// Cuts `count` items at multiples of `unit`, as evenly as that allows. Lower ranks get any more.
Share split_evenly(int64_t count, int64_t unit, int64_t rank, int64_t ranks);

// The same where a share must be whole groups of `group` items, or lie within one. Both `unit` and
// `group` divide `count`.
Share split_groups(int64_t count, int64_t group, int64_t unit, int64_t rank, int64_t ranks);

}  // namespace tacit
