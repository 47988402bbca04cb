"""Operators, by what half precision does to them. One that is in no set here stays in FP32."""

from trtgraft.graph.analysis.flow import MOVERS

PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "Attention"})
NORMS = frozenset(
    {"LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization"}
)
SUMS = frozenset({"ReduceSum", "ReduceMean", "ReduceL1", "GlobalAveragePool"})
TOTALS = frozenset({"CumSum", "CumProd"})
PERIODIC = frozenset({"Sin", "Cos", "Tan"})
STEPS = frozenset({"Floor", "Ceil", "Round", "Mod"})
COMPARISONS = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})
SIZES = frozenset({"Shape", "Size"})

# They round nothing, so they work in the type that their operands already have.
FOLLOWERS = (
    MOVERS
    | COMPARISONS
    | {"Cast", "Concat", "Pad", "Where", "Trilu", "DepthToSpace", "SpaceToDepth", "IsNaN"}
    | {"ConstantOfShape", "ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "ScatterND"}
)

HALVED = (
    PRODUCTS
    | NORMS
    | SUMS
    | FOLLOWERS
    | {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Sum", "Mean", "Pow", "Clip", "Sign"}
    | {"Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Sin", "Cos", "Tanh", "Sigmoid", "Softmax"}
    | {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Gelu", "HardSigmoid", "HardSwish", "Softsign"}
    | {"MaxPool", "AveragePool", "GlobalMaxPool", "BatchNormalization", "Resize", "RotaryEmbedding"}
    | {"DequantizeLinear"}
)

# The parser takes these, and the builder then fails (TensorRT-RTX 1.6).
UNBUILDABLE = frozenset({("ConvTranspose", "bfloat16")})

# Float operands that describe positions, and so keep their type in a half node.
POSITION_OPERANDS = {"Resize": (1, 2)}

# A rewrite of any other operator may count on FP32's range or its 24 bits.
LOWERED_LOOSELY = (
    HALVED
    | SIZES
    | {"Constant", "Range", "And", "Or", "Xor", "Not", "SequenceInsert", "ConcatFromSequence"}
    | {"If", "Loop", "Scan", "CastLike", "Col2Im", "MaxUnpool", "SplitToSequence", "SequenceAt"}
    | {"FusedConv", "FusedGemm", "FusedMatMul", "BiasGelu", "FastGelu", "QuickGelu"}
    | {"SkipLayerNormalization", "SimplifiedLayerNormalization", "EmbedLayerNormalization"}
    | {"SkipSimplifiedLayerNormalization", "MultiHeadAttention", "GroupQueryAttention"}
    | {"NhwcConv", "GroupNorm", "SkipGroupNorm", "BiasAdd", "BiasSplitGelu", "GemmFastGelu", "MoE"}
    | {"InstanceNormalization_TRT", "TRTInstanceNormalization", "GroupNormalizationPlugin"}
    | {"ScaledDotProductAttentionTRT", "GatherTopk", "MatMulBnb4", "ImageScaler", "Crop", "Affine"}
)
