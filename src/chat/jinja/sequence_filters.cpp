// The filters of lists, dicts and whatever else is iterable.

#include <list>
#include <numeric>

#include "base/error.h"
#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/numbers.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"
#include "chat/jinja/strings.h"

namespace tacit::jinja {
namespace {

// Follows a path such as "function.name" or "content.0". The path none leads to the item itself.
Value follow(Value item, const Value& path, const Value& fallback = None{}) {
  if (path.is<None>()) return item;
  const Value steps =
      path.is<Text>() ? split(path.text(), ".", -1) : List(List::Kind::kList, {path});
  for (const Value& step : Sequence(steps)) {
    const auto index = step.is<Text>() ? parse_integer(step.text().view(), 10) : std::nullopt;
    item = get_item(item, index ? *index : step);
    if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
  }
  return item;
}

Value sort_key(const Value& item, const Value& path, const Value& case_sensitive) {
  const Value key = follow(item, path);
  return key.is<Text>() && !case_sensitive.truthy() ? lower(key.text()) : key;
}

List sort_by(const Sequence& items, const List& keys, bool descending) {
  // A list sorts stably, and stays in bounds even if a NaN leaves the keys without an order.
  std::list<int64_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  order.sort([&](int64_t a, int64_t b) {
    return std::is_lt(descending ? compare(keys[b], keys[a]) : compare(keys[a], keys[b]));
  });
  List sorted;
  for (const int64_t index : order) sorted.push_back(items[index]);
  return sorted;
}

// `map`, `select` and their kin take any false value, none included, as empty.
Sequence items_if_any(const Value& subject) {
  return Sequence(subject.truthy() ? subject : Value());
}

Builtin named_builtin(Builtin (*find)(std::string_view), const Value& name) {
  const Builtin builtin = find(name.text().view());
  if (builtin == nullptr) fail("unknown filter or test {}", in_quotes(name.text().view()));
  return builtin;
}

Value length_filter(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return Sequence(subject).size();
}

Value list_filter(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  if (subject.is<List>() && subject.as<List>()->kind() == List::Kind::kList) return subject;
  List list;
  for (Value item : Sequence(subject)) list.push_back(std::move(item));
  return list;
}

Value items_filter(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  if (subject.is<Undefined>()) return List(List::Kind::kGenerator);
  return dict_items(subject.dict(), List::Kind::kGenerator);
}

Value first_filter(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  const Sequence items(subject);
  return items.size() > 0 ? items[0] : Value();
}

Value last_filter(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  const Sequence items(subject);
  return items.size() > 0 ? items[items.size() - 1] : Value();
}

Value reverse_filter(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  if (subject.is<Text>()) return get_slice(subject, None{}, None{}, -1);
  const Sequence items(subject);
  List reversed(List::Kind::kGenerator);
  for (int64_t i = items.size(); i-- > 0;) reversed.push_back(items[i]);
  return reversed;
}

Value join_filter(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind({{"d", ""}, {"attribute", None{}}});
  List strings;
  for (const Value& item : Sequence(subject)) strings.push_back(to_text(follow(item, path)));
  return join(to_text(separator), strings);
}

Value sum_filter(const Value& subject, const Arguments& arguments) {
  auto [path, total] = arguments.bind({{"attribute", None{}}, {"start", 0}});
  for (const Value& item : Sequence(subject)) total = add(total, follow(item, path));
  return total;
}

template <bool kLargest>
Value extreme_filter(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] =
      arguments.bind({{"case_sensitive", false}, {"attribute", None{}}});
  Value best;
  std::optional<Value> best_key;
  for (const Value& item : Sequence(subject)) {
    const Value key = sort_key(item, path, case_sensitive);
    if (!best_key || std::is_lt(kLargest ? compare(*best_key, key) : compare(key, *best_key))) {
      best = item;
      best_key = key;
    }
  }
  return best;
}

Value sort_filter(const Value& subject, const Arguments& arguments) {
  const auto [descending, case_sensitive, attribute] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None{}}});
  const Sequence paths(attribute.is<Text>() ? split(attribute.text(), ",", -1)
                                            : List(List::Kind::kList, {attribute}));
  const Sequence items(subject);
  List keys;
  for (const Value& item : items) {
    List key;
    for (const Value& path : paths) key.push_back(sort_key(item, path, case_sensitive));
    keys.push_back(std::move(key));
  }
  return sort_by(items, keys, descending.truthy());
}

Value dictsort_filter(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, by, descending] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  const bool by_value = by.text().view() == "value";
  if (!by_value && by.text().view() != "key") fail("a dict is sorted by 'key' or by 'value'");
  const Sequence items(dict_items(subject.dict()));
  List keys;
  for (const Value& item : items) keys.push_back(sort_key(item, by_value ? 1 : 0, case_sensitive));
  return sort_by(items, keys, descending.truthy());
}

Value unique_filter(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] =
      arguments.bind({{"case_sensitive", false}, {"attribute", None{}}});
  Dict seen;
  List result(List::Kind::kGenerator);
  for (const Value& item : Sequence(subject)) {
    seen.set(sort_key(item, path, case_sensitive), None{});
    if (seen.size() > result.size()) result.push_back(item);
  }
  return result;
}

Value batch_filter(const Value& subject, const Arguments& arguments) {
  const auto [size, fill] = arguments.bind({{"linecount"}, {"fill_with", None{}}});
  List batches(List::Kind::kGenerator);
  List batch;
  for (const Value& item : Sequence(subject)) {
    if (batch.size() == size.integer()) batches.push_back(std::exchange(batch, List()));
    batch.push_back(item);
  }
  if (batch.size() == 0) return batches;
  while (!fill.is<None>() && batch.size() < size.integer()) batch.push_back(fill);
  batches.push_back(batch);
  return batches;
}

Value map_filter(const Value& subject, const Arguments& arguments) {
  List result(List::Kind::kGenerator);
  if (arguments.positional.size() == 0) {
    const auto [path, fallback] = arguments.bind({{"attribute"}, {"default", None{}}});
    for (const Value& item : items_if_any(subject)) result.push_back(follow(item, path, fallback));
    return result;
  }
  // map('map', 'map', ...) recurses once for each argument.
  constexpr int64_t kMaxArguments = 8;
  if (arguments.positional.size() > kMaxArguments) fail("map has too many arguments");
  const Builtin filter = named_builtin(find_filter, arguments.positional[0]);
  const Arguments rest = arguments.after(1);
  for (const Value& item : items_if_any(subject)) result.push_back(filter(item, rest));
  return result;
}

// The arguments are a path if `kByAttribute`, then perhaps a test's name and that test's arguments.
template <bool kKeep, bool kByAttribute>
Value select_filter(const Value& subject, const Arguments& arguments) {
  const Arguments condition = arguments.after(kByAttribute ? 1 : 0);
  const Value path = kByAttribute ? arguments.positional[0] : None{};
  const bool has_test = condition.positional.size() > 0;
  const Builtin test = has_test ? named_builtin(find_test, condition.positional[0]) : nullptr;
  const Arguments rest = condition.after(has_test ? 1 : 0);
  List result(List::Kind::kGenerator);
  for (const Value& item : items_if_any(subject)) {
    const Value tested = follow(item, path);
    if ((has_test ? test(tested, rest) : tested).truthy() == kKeep) result.push_back(item);
  }
  return result;
}

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  static const BuiltinTable kFilters = {
      {"batch", batch_filter},
      {"count", length_filter},
      {"dictsort", dictsort_filter},
      {"first", first_filter},
      {"items", items_filter},
      {"join", join_filter},
      {"last", last_filter},
      {"length", length_filter},
      {"list", list_filter},
      {"map", map_filter},
      {"max", extreme_filter<true>},
      {"min", extreme_filter<false>},
      {"reject", select_filter<false, false>},
      {"rejectattr", select_filter<false, true>},
      {"reverse", reverse_filter},
      {"select", select_filter<true, false>},
      {"selectattr", select_filter<true, true>},
      {"sort", sort_filter},
      {"sum", sum_filter},
      {"unique", unique_filter},
  };
  return find_in(kFilters, name);
}

}  // namespace tacit::jinja
