//! The program's own panics are none of a communicator's business.

use rccl_core::{Communicator, Config, Operator};

struct SumsOnDrop<'a>(&'a Communicator);

impl Drop for SumsOnDrop<'_> {
    fn drop(&mut self) {
        let _ = self.0.all_reduce_in_place(&mut [1], Operator::Sum);
    }
}

#[test]
fn a_call_made_while_the_program_unwinds_does_not_fail_the_communicator() {
    let communicator = Communicator::init_all(&[Config::host()]).unwrap().remove(0);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let _guard = SumsOnDrop(&communicator);
        panic!("the program's own");
    }));
    assert!(outcome.is_err());
    assert_eq!(communicator.health(), Ok(()));
}
