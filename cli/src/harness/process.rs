use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use anyhow::{Context, Result};

/// A child process, which is killed when this is dropped.
pub struct Process(Child);

impl Process {
    /// Another thread calls `hear` with each line of its standard output and error, and with `None` after the last.
    pub fn spawn(mut command: Command, mut hear: impl FnMut(Option<String>) + Send + 'static) -> Result<Self> {
        let (output, writer) = std::io::pipe()?;
        let child = command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn();
        let process = Self(child.with_context(|| format!("cannot start {}", command.get_program().display()))?);
        thread::Builder::new().spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                hear(Some(String::from_utf8_lossy(&line).into_owned()));
            }
            hear(None);
        })?;
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Its standard input stays open for as long as this lives.
    pub fn tell(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.0.stdin.as_mut().map_or(Ok(()), |input| input.write_all(bytes))
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        // `Child::wait` would close it first.
        let _input = self.0.stdin.take();
        Ok(self.0.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
