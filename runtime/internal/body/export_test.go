package body

// For the tests that go through a guard.

const TestLimit = testLimit

var LeaveRoom = leaveRoom
