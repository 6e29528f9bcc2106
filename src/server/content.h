#pragma once

#include <string>
#include <string_view>

#include "server/field.h"
#include "server/served_model.h"

// The parts of a message, in any of the three APIs, as text. A client sends its history again and
// again, so a part that was refused once would end its conversation.
namespace tacit {

// Text is itself, and so is a document in text. What the model cannot see becomes a note that says
// so, and anything else a record.
std::string read_part(const Field& part, const ServedModel& model);

// A string, or a list of parts that a blank line joins. Empty if it is absent.
std::string read_parts(const Field& content, const ServedModel& model);

// The JSON of something that has no other form in a prompt, such as a search that another server
// ran, without what is encrypted, encoded or only for that server.
std::string record_of(const Field& part);

// Adds a part of a message, with a blank line before it unless it is the first.
void add_part(std::string& text, std::string_view part);

}  // namespace tacit
