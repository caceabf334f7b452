//! A message goes round the ranks, and each adds its number. This links with `muster client library`.
use std::ffi::CStr;
use std::os::raw::{c_char, c_int};
use std::ptr;

#[repr(C)]
struct World([u8; 0]);

#[repr(C)]
#[derive(Default)]
struct Message {
    rank: c_int,
    bytes: usize,
}

#[link(name = "muster")]
extern "C" {
    fn muster_connect(name: *const c_char, world: *mut *mut World) -> c_int;
    fn muster_rank(world: *const World) -> c_int;
    fn muster_size(world: *const World) -> c_int;
    fn muster_send(world: *mut World, data: *const u8, bytes: usize, to: c_int, tag: c_int) -> c_int;
    fn muster_recv(world: *mut World, data: *mut u8, room: usize, from: c_int, tag: c_int, got: *mut Message) -> c_int;
    fn muster_error() -> *const c_char;
    fn muster_close(world: *mut World);
}

const MUSTER_USAGE: c_int = 2;

fn check(status: c_int) -> Result<(), String> {
    match status {
        0 => Ok(()),
        _ => Err(unsafe { CStr::from_ptr(muster_error()) }.to_string_lossy().into_owned()),
    }
}

struct Job(*mut World);

impl Job {
    fn connect() -> Result<Job, String> {
        let mut world = ptr::null_mut();
        check(unsafe { muster_connect(ptr::null(), &mut world) }).map(|()| Job(world))
    }

    fn send(&self, to: c_int, data: &[u8]) -> Result<(), String> {
        check(unsafe { muster_send(self.0, data.as_ptr(), data.len(), to, 0) })
    }

    /// A message that does not fit stays where it is, and says how much room it needs.
    fn recv(&self, from: c_int) -> Result<Vec<u8>, String> {
        let (mut data, mut got) = (Vec::new(), Message::default());
        loop {
            let status = unsafe { muster_recv(self.0, data.as_mut_ptr(), data.len(), from, 0, &mut got) };
            let is_too_large = status == MUSTER_USAGE && got.bytes > data.len();
            data.resize(got.bytes, 0);
            if !is_too_large {
                return check(status).map(|()| data);
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        unsafe { muster_close(self.0) }
    }
}

fn main() -> Result<(), String> {
    let job = Job::connect()?;
    let (rank, size) = unsafe { (muster_rank(job.0), muster_size(job.0)) };
    let mut path = if rank == 0 { b"visited".to_vec() } else { job.recv(rank - 1)? };
    path.extend(format!(" {rank}").bytes());
    job.send((rank + 1) % size, &path)?;
    if rank == 0 {
        println!("{}", String::from_utf8_lossy(&job.recv(size - 1)?));
    }
    Ok(())
}
