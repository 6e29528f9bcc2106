#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "chat/jinja/budget.h"
#include "chat/jinja/text.h"

namespace tacit::jinja {

class Dict;
class Value;
struct Arguments;

// A missing variable or field: false, empty, and an error to compute with or look into.
struct Undefined {
  Text name;
};

struct None {};

struct Range {
  int64_t start = 0;
  int64_t step = 1;
  int64_t size = 0;
};

// Like Text, a window on a shared buffer that is extended in place where it can be.
class List {
 public:
  // Filters such as `select` yield a generator, which is true even when it is empty.
  enum class Kind { kList, kTuple, kGenerator };

  explicit List(Kind kind = Kind::kList) : kind_(kind) {}
  List(Kind kind, std::initializer_list<Value> items);

  Kind kind() const { return kind_; }
  int64_t size() const { return end_ - begin_; }
  int64_t depth() const;
  const Value& operator[](int64_t index) const;
  List between(int64_t begin, int64_t end) const;
  void push_back(Value item);

 private:
  struct Buffer;

  std::shared_ptr<Buffer> buffer_;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  Kind kind_;
};

// A value with behaviour of its own: a function, a namespace or a loop.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual int64_t depth() const { return 0; }
  virtual Value attribute(const Value& name);
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);

 protected:
  Object();

 private:
  Allocation allocation_;
};

// Cheap to copy, and immutable unless it is an Object.
class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor): each of these is a value.
  Value(Undefined undefined = {}) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  Value(bool boolean) : data_(boolean) {}
  Value(int integer) : data_(int64_t{integer}) {}
  Value(int64_t integer) : data_(integer) {}
  Value(double number) : data_(number) {}
  Value(const char* text) : data_(Text(text)) {}
  Value(Text text) : data_(std::move(text)) {}
  Value(List list) : data_(std::move(list)) {}
  Value(Range range) : data_(range) {}
  Value(Dict dict);
  // NOLINTEND(google-explicit-constructor)
  explicit Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}

  // JSON schemas hold integers past the range of int64_t. They print exactly, and compute as
  // floats.
  explicit Value(uint64_t integer);

  // Out of line, since a variant's are slow to compile.
  ~Value();
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(data_);
  }
  bool is_integer() const { return is<int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>() || is<uint64_t>(); }

  // These give null for a value of another type.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&data_);
  }
  const Dict* as_dict() const;
  Object* as_object() const;

  // These throw an Error for a value of another type.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  const Dict& dict() const;
  [[noreturn]] void fail_expecting(std::string_view expected) const;
  void require_defined() const;

  bool truthy() const;
  std::string_view type_name() const;

  // The levels of containers within, which bound the recursion of printing, comparing and freeing.
  int64_t depth() const;

 private:
  std::variant<Undefined, None, bool, int64_t, uint64_t, double, Text, List, Range,
               std::shared_ptr<const Dict>, std::shared_ptr<Object>>
      data_;
};

// The depth of a container that holds `item`. Throws an Error past kMaxValueDepth.
int64_t depth_around(const Value& item);

// The start of `text`, in quotes, for an error message.
std::string in_quotes(std::string_view text);

// Keeps its keys in the order of their insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  static bool is_key(const Value& value);

  int64_t size() const { return std::ssize(entries_); }
  int64_t depth() const { return depth_; }
  const std::vector<Entry>& entries() const { return entries_; }
  const Value* find(const Value& key) const;

  void set(const Value& key, Value value);
  void update(const Dict& other);
  void clear();

 private:
  struct KeyOrder {
    bool operator()(const Value& a, const Value& b) const;
  };

  int64_t position_of(const Value& key) const;

  std::vector<Entry> entries_;
  std::map<Value, int64_t, KeyOrder> index_;  // empty while a scan of the entries is faster
  int64_t depth_ = 1;
  Allocation allocation_;
};

// What a loop sees in a value: the items of a list or range, the characters of a string, the keys
// of a dict, and nothing in an undefined value.
class Sequence {
 public:
  struct Iterator {
    const Sequence* sequence;
    int64_t index;

    Value operator*() const { return (*sequence)[index]; }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };

  static bool is_iterable(const Value& value);

  explicit Sequence(Value source);

  int64_t size() const { return size_; }
  Value operator[](int64_t index) const;
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size_}; }

 private:
  Value source_;
  int64_t size_ = 0;
};

}  // namespace tacit::jinja
