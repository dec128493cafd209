"""The messages and element types of ONNX, up to IR version 14.

Source: onnx-ml.proto of onnx 1.24, and its comments on what each IR version added.
"""

from ckptdoctor.libraries.onnxruntime.protobuf import Field, Schema

NEWEST_IR = 14
# From this version on an initializer needn't be an input, so a lower one means something else.
OLDEST_IR_WRITTEN = 4
# A field is `number name kind`, with `*` before a kind that repeats. Then may come the IR version
# that a model needs for it. Notes and type hints change no result, and so need none.
_MESSAGES = {
    "Model": "1 ir_version int, 2 producer_name text, 3 producer_version text, 4 domain skip, "
    "5 model_version int, 6 doc_string skip, 7 graph Graph, 8 opset_import *Opset, "
    "14 metadata_props *Note, 20 training_info *Training 7, 25 functions *Function 8, "
    "26 configuration skip 11",
    "Opset": "1 domain text, 2 version int",
    "Note": "1 key skip, 2 value skip",
    "Entry": "1 key text, 2 value text",
    "Training": "1 initialization Graph, 2 algorithm Graph, 3 initialization_binding *Entry, "
    "4 update_binding *Entry",
    "Function": "1 name text, 4 input *text, 5 output *text, 6 attribute *text, 7 node *Node, "
    "8 doc_string skip, 9 opset_import *Opset, 10 domain text, 11 attribute_proto *Attribute 9, "
    "12 value_info *Value, 13 overload text 10, 14 metadata_props *Note",
    "Graph": "1 node *Node, 2 name text, 5 initializer *Tensor, 10 doc_string skip, "
    "11 input *Value, 12 output *Value, 13 value_info *Value, 14 quantization_annotation skip 5, "
    "15 sparse_initializer *Sparse 6, 16 metadata_props *Note",
    "Node": "1 input *text, 2 output *text, 3 name text, 4 op_type text, 5 attribute *Attribute, "
    "6 doc_string skip, 7 domain text, 8 overload text 10, 9 metadata_props *Note, "
    "10 device_configurations skip 11",
    "Attribute": "1 name text, 2 f float, 3 i int, 4 s text, 5 t Tensor, 6 g Graph, "
    "7 floats *float, 8 ints *int, 9 strings *text, 10 tensors *Tensor, 11 graphs *Graph, "
    "13 doc_string skip, 14 tp Type 8, 15 type_protos *Type 8, 20 type int, "
    "21 ref_attr_name text, 22 sparse_tensor Sparse 6, 23 sparse_tensors *Sparse 6",
    "Tensor": "1 dims *int, 2 data_type int, 3 segment Segment, 4 float_data *float, "
    "5 int32_data *int, 6 string_data *text, 7 int64_data *int, 8 name text, 9 raw_data text, "
    "10 double_data *double, 11 uint64_data *int, 12 doc_string skip, 13 external_data *Entry, "
    "14 data_location int, 16 metadata_props *Note",
    "Segment": "1 begin int, 2 end int",
    "Sparse": "1 values Tensor, 2 indices Tensor, 3 dims *int",
    "Value": "1 name text, 2 type Type, 3 doc_string skip, 4 metadata_props *Note",
    "Type": "1 tensor_type TensorType, 4 sequence_type Holder, 5 map_type Map, 6 denotation skip, "
    "7 opaque_type Opaque 14, 8 sparse_tensor_type TensorType 8, 9 optional_type Holder 8",
    "TensorType": "1 data_type int, 2 shape Shape",
    "Holder": "1 elem_type Type",
    "Map": "1 key_type int, 2 value_type Type",
    "Opaque": "1 domain text, 2 name text",
    "Shape": "1 dim *Dimension",
    "Dimension": "1 dim_value int, 2 dim_param text, 3 denotation skip",
}
WEIGHT_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")

# By its number: an element type's name, its bits, and the IR version that brought it.
ELEMENT_TYPES = {
    1: ("float32", 32, 1), 2: ("uint8", 8, 1), 3: ("int8", 8, 1), 4: ("uint16", 16, 1),
    5: ("int16", 16, 1), 6: ("int32", 32, 1), 7: ("int64", 64, 1), 8: ("string", 0, 1),
    9: ("bool", 8, 1), 10: ("float16", 16, 1), 11: ("float64", 64, 1), 12: ("uint32", 32, 1),
    13: ("uint64", 64, 1), 14: ("complex64", 64, 1), 15: ("complex128", 128, 1),
    16: ("bfloat16", 16, 4), 17: ("float8_e4m3fn", 8, 9), 18: ("float8_e4m3fnuz", 8, 9),
    19: ("float8_e5m2", 8, 9), 20: ("float8_e5m2fnuz", 8, 9), 21: ("uint4", 4, 10),
    22: ("int4", 4, 10), 23: ("float4_e2m1", 4, 11), 24: ("float8_e8m0", 8, 12),
    25: ("uint2", 2, 13), 26: ("int2", 2, 13), 27: ("float6_e2m3", 6, 14),
    28: ("float6_e3m2", 6, 14),
}  # fmt: skip


def _fields(listed: str) -> dict[int, Field]:
    fields = {}
    for row in listed.split(", "):
        number, name, kind, *since = row.split()
        fields[int(number)] = Field(
            name,
            kind.removeprefix("*"),
            is_repeated=kind.startswith("*"),
            holds_weights=name in WEIGHT_FIELDS,
            since=int(since[0]) if since else 1,
        )
    return fields


SCHEMA: Schema = {message: _fields(listed) for message, listed in _MESSAGES.items()}
