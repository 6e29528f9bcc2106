// DeepSeek-V3.2 is published with a Python encoder and no template. This writes the prompts that
// the encoder does, and gathers system messages at the start, where it expects them.

#include "checkpoint/families/deepseek_v32.h"

namespace tacit::deepseek_v32 {

constexpr std::string_view kTemplate = R"jinja(
{%- set thinks = thinking if thinking is defined else enable_thinking | default(false) -%}
{%- set turns = messages | rejectattr('role', 'equalto', 'system') | list -%}
{%- set last = namespace(user=-1) -%}
{%- for turn in turns -%}
  {%- if turn.role == 'user' -%}{%- set last.user = loop.index0 -%}{%- endif -%}
{%- endfor -%}

{{- '<｜begin▁of▁sentence｜>' -}}
{%- for message in messages | selectattr('role', 'equalto', 'system') -%}
  {%- if not loop.first -%}{{- '\n\n' -}}{%- endif -%}
  {{- message.content or '' -}}
{%- endfor -%}
{%- if tools -%}
{{- '\n\n' -}}
## Tools

You have access to a set of tools you can use to answer the user's question.
You can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as part of your reply to the user:
<｜DSML｜function_calls>
<｜DSML｜invoke name="$FUNCTION_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$FUNCTION_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜function_calls>

String and scalar parameters should be specified as is without any escaping or quotes, while lists and objects should use JSON format. The "string" attribute should be set to "true" for string type parameters and "false" for other types (numbers, booleans, arrays, objects).

If the thinking_mode is enabled, then after function results you should strongly consider outputting a thinking block. Here is an example:

<｜DSML｜function_calls>
...
</｜DSML｜function_calls>

<function_results>
...
</function_results>

<think>...thinking about results</think>

Here are the functions available in JSONSchema format:
<functions>
  {%- for tool in tools -%}{{- '\n' -}}{{- tool.function | tojson -}}{%- endfor -%}
  {{- '\n</functions>\n' -}}
{%- endif -%}

{%- for turn in turns -%}
  {%- set before = turns[loop.index0 - 1].role if not loop.first else none -%}
  {%- set after = turns[loop.index0 + 1].role if not loop.last else none -%}
  {%- set keeps_thought = thinks and loop.index0 >= last.user -%}
  {%- set opener = '<think>' if keeps_thought else '</think>' -%}
  {%- set is_answered = add_generation_prompt or not loop.last -%}
  {%- if turn.role == 'user' -%}
    {{- '<｜User｜>' -}}{{- turn.content or '' -}}
    {%- if is_answered -%}{{- '<｜Assistant｜>' -}}{{- opener -}}{%- endif -%}
  {%- elif turn.role == 'tool' -%}
    {%- if before != 'tool' -%}{{- '\n\n<function_results>' -}}{%- endif -%}
    {{- '\n<result>' -}}{{- turn.content or '' -}}{{- '</result>' -}}
    {%- if after != 'tool' -%}
      {{- '\n</function_results>' -}}
      {%- if is_answered -%}{{- '\n\n' -}}{{- opener -}}{%- endif -%}
    {%- endif -%}
  {%- else -%}
    {%- if keeps_thought -%}{{- turn.reasoning_content or '' -}}{{- '</think>' -}}{%- endif -%}
    {{- turn.content or '' -}}
    {%- if turn.tool_calls -%}
      {{- '\n\n<｜DSML｜function_calls>\n' -}}
      {%- for call in turn.tool_calls -%}
        {{- '<｜DSML｜invoke name="' -}}{{- call.function.name -}}{{- '">\n' -}}
        {%- for name, value in call.function.arguments.items() -%}
          {%- if not loop.first -%}{{- '\n' -}}{%- endif -%}
          {{- '<｜DSML｜parameter name="' -}}{{- name -}}
          {%- if value is string -%}
            {{- '" string="true">' -}}{{- value -}}
          {%- else -%}
            {{- '" string="false">' -}}{{- value | tojson -}}
          {%- endif -%}
          {{- '</｜DSML｜parameter>' -}}
        {%- endfor -%}
        {{- '\n</｜DSML｜invoke>\n' -}}
      {%- endfor -%}
      {{- '</｜DSML｜function_calls>' -}}
    {%- endif -%}
    {{- '<｜end▁of▁sentence｜>' -}}
  {%- endif -%}
{%- endfor -%}
)jinja";

std::string_view chat_template() {
  return kTemplate;
}

}  // namespace tacit::deepseek_v32
