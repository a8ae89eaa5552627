//! Collective algorithms as schedules of steps.
