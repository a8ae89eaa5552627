//! The element types and reduction operators, numbered as in `nccl.h`.

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum DataType {
    /// `ncclInt8`.
    I8,
    /// `ncclUint8`.
    U8,
    /// `ncclInt32`.
    I32,
    /// `ncclUint32`.
    U32,
    /// `ncclInt64`.
    I64,
    /// `ncclUint64`.
    U64,
    /// `ncclFloat16`.
    F16,
    /// `ncclFloat32`.
    F32,
    /// `ncclFloat64`.
    F64,
    /// `ncclBfloat16`.
    Bf16,
    /// `ncclFloat8e4m3`: OCP, or FNUZ on gfx942.
    F8E4M3,
    /// `ncclFloat8e5m2`: OCP, or FNUZ on gfx942.
    F8E5M2,
}

impl DataType {
    /// Every type, indexed by its number.
    pub const ALL: [Self; 12] = {
        use DataType::*;
        [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2]
    };

    /// Bytes an element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The type's name in `nccl.h`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::I8 => "ncclInt8",
            Self::U8 => "ncclUint8",
            Self::I32 => "ncclInt32",
            Self::U32 => "ncclUint32",
            Self::I64 => "ncclInt64",
            Self::U64 => "ncclUint64",
            Self::F16 => "ncclFloat16",
            Self::F32 => "ncclFloat32",
            Self::F64 => "ncclFloat64",
            Self::Bf16 => "ncclBfloat16",
            Self::F8E4M3 => "ncclFloat8e4m3",
            Self::F8E5M2 => "ncclFloat8e5m2",
        }
    }
}

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Operator {
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Prod,
    /// The greatest; NaN if any input is NaN.
    Max,
    /// The least; NaN if any input is NaN.
    Min,
    /// The sum, divided by the number of ranks. Integers truncate.
    Avg,
    /// The sum, after each rank's input is multiplied by that rank's own scalar.
    PreMulSum,
}

impl Operator {
    /// Every operator, indexed by its number.
    pub const ALL: [Self; 6] = [Self::Sum, Self::Prod, Self::Max, Self::Min, Self::Avg, Self::PreMulSum];

    /// The operator's name in `nccl.h`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "ncclSum",
            Self::Prod => "ncclProd",
            Self::Max => "ncclMax",
            Self::Min => "ncclMin",
            Self::Avg => "ncclAvg",
            Self::PreMulSum => "PreMulSum",
        }
    }
}
