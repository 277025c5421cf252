// Package moving moves a service under load from Redis to a SQL database, deploy by
// deploy, and checks that no key runs twice and that each replay is the first response.
package moving
