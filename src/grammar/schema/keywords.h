#pragma once

#include "grammar/schema/document.h"
#include "grammar/schema/shape.h"

// The keywords of JSON Schema, from draft 4 to 2020-12. These throw a SchemaError that names any
// keyword that is malformed or cannot be enforced, unless the document is loose.
namespace tacit::grammar {

Shapes read_keywords(const Place& schema, Document& document);
Shapes read_constant(const Place& value, Document& document);

}  // namespace tacit::grammar
