name: assistant
description: Has no tools. It shows that the installation works.
instructions: Answer briefly.
